# Swin-T to MobileNetV2 on ImageNet-1K. Published top-1: alone 68.87, sfkd 72.67.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  adapt: none
student: mobilenetv2_100
method: sfkd
training:
  recipe: paper
