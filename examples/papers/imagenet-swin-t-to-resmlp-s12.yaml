# Swin-T to ResMLP-S12 on ImageNet-1K. Published top-1: alone 76.65, pat 77.59.
# Not yet reproduced with hkd.
teacher:
  name: swin_tiny_patch4_window7_224.ms_in1k
  adapt: none
student: resmlp_12_224
method: pat
training:
  recipe: paper
