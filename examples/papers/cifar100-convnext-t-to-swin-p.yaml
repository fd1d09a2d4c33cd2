# ConvNeXt-T to Swin-P on CIFAR-100. Published top-1: alone 72.63, sfkd 82.16.
# Not yet reproduced with hkd.
teacher:
  name: convnext_tiny.fb_in1k
  epochs: 20
student: swin_pico_patch4_window7_224
method: sfkd
training:
  recipe: paper
