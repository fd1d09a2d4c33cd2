# Swin-T to ResNet18 on CIFAR-100. Published top-1: alone 74.01, pat 81.22, sfkd 83.26.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  epochs: 20
student: resnet18
method: sfkd
training:
  recipe: paper
