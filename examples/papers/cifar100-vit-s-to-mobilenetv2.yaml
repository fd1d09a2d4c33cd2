# ViT-S to MobileNetV2 on CIFAR-100. Published top-1: alone 73.68, pat 78.87.
# Not yet reproduced with hkd.
teacher:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k
  epochs: 20
student: mobilenetv2_100
method: pat
training:
  recipe: paper
