# The demo's job: hkd distill DATA --spec examples/digits.yaml --out DIR
teacher:
  name: resnet18.a1_in1k
  epochs: 2
student: mobilenetv2_100.ra_in1k
training:
  epochs: 2
  image_size: 64
  fit: stretch
  augment:
    flip: false  # A mirrored 2 is no 2.
export:
  formats: [onnx]
