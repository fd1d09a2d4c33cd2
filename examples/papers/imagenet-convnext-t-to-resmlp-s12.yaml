# ConvNeXt-T to ResMLP-S12 on ImageNet-1K. Published top-1: alone 76.65, sfkd 78.35.
# Not yet reproduced with hkd.
teacher:
  name: convnext_tiny.fb_in1k
  adapt: none
student: resmlp_12_224
method: sfkd
training:
  recipe: paper
