"""The one training loop, which adapts teachers, distils students and trains baselines."""
