import os

# The tests' models are too small to gain from threads, which only fight with the servers'.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.support.bucket", "tests.support.stack", "tests.support.store"]
