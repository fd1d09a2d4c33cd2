# ResNet50 to DeiT-T on ImageNet-1K. Published top-1: alone 72.17, sfkd 75.89.
# Not yet reproduced with hkd.
teacher:
  name: resnet50.a1_in1k
  adapt: none
student: deit_tiny_patch16_224
method: sfkd
training:
  recipe: paper
