# Mixer-B to ResNet18 on CIFAR-100. Published top-1: alone 74.01, sfkd 81.98.
# Not yet reproduced with hkd.
teacher:
  name: mixer_b16_224.goog_in21k_ft_in1k
  epochs: 20
student: resnet18
method: sfkd
training:
  recipe: paper
