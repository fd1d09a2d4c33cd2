# ViT-S to ResNet18 on CIFAR-100. Published top-1: alone 74.01, sfkd 82.10.
# Not yet reproduced with hkd.
teacher:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k
  epochs: 20
student: resnet18
method: sfkd
training:
  recipe: paper
