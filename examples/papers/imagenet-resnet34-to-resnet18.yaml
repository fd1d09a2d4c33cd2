# ResNet34 to ResNet18 on ImageNet-1K. Published top-1: alone 69.75, sfkd 72.34.
# Not yet reproduced with hkd.
teacher:
  name: resnet34.tv_in1k
  adapt: none
student: resnet18
method: sfkd
training:
  recipe: paper
