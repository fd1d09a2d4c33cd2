# ConvNeXt-T to DeiT-T on CIFAR-100. Published top-1: alone 68.00, pat 79.59, sfkd 83.91.
# Not yet reproduced with hkd.
teacher:
  name: convnext_tiny.fb_in1k
  epochs: 20
student: deit_tiny_patch16_224
method: sfkd
training:
  recipe: paper
