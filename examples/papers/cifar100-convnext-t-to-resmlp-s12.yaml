# ConvNeXt-T to ResMLP-S12 on CIFAR-100. Published top-1: alone 66.56, pat 83.50, sfkd 85.08.
# Not yet reproduced with hkd.
teacher:
  name: convnext_tiny.fb_in1k
  epochs: 20
student: resmlp_12_224
method: sfkd
training:
  recipe: paper
