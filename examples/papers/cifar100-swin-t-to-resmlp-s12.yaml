# Swin-T to ResMLP-S12 on CIFAR-100. Published top-1: alone 66.56, sfkd 84.01.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  epochs: 20
student: resmlp_12_224
method: sfkd
training:
  recipe: paper
