# Mixer-B to DeiT-T on CIFAR-100. Published top-1: alone 68.00, sfkd 81.14.
# Not yet reproduced with hkd.
teacher:
  name: mixer_b16_224.goog_in21k_ft_in1k
  epochs: 20
student: deit_tiny_patch16_224
method: sfkd
training:
  recipe: paper
