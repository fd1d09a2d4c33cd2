# ResNet50 to Swin-N on ImageNet-1K. Published top-1: alone 75.53, sfkd 78.28.
# Not yet reproduced with hkd.
teacher:
  name: resnet50.a1_in1k
  adapt: none
student: swin_nano_patch4_window7_224
method: sfkd
training:
  recipe: paper
