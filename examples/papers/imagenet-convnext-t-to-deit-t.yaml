# ConvNeXt-T to DeiT-T on ImageNet-1K. Published top-1: alone 72.17, pat 74.44.
# Not yet reproduced with hkd.
teacher:
  name: convnext_tiny.fb_in1k
  adapt: none
student: deit_tiny_patch16_224
method: pat
training:
  recipe: paper
