# Swin-T to MobileNetV2 on CIFAR-100. Published top-1: alone 73.68, sfkd 82.03.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  epochs: 20
student: mobilenetv2_100
method: sfkd
training:
  recipe: paper
