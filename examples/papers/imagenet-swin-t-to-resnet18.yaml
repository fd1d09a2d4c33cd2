# Swin-T to ResNet18 on ImageNet-1K. Published top-1: alone 69.75, pat 71.54, sfkd 72.54.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  adapt: none
student: resnet18
method: sfkd
training:
  recipe: paper
