# ResNet50 to MobileNetV1 on ImageNet-1K. Published top-1: alone 68.58, sfkd 73.81.
# Not yet reproduced with hkd.
teacher:
  name: resnet50.tv_in1k
  adapt: none
student: mobilenetv1_100
method: sfkd
training:
  recipe: paper
