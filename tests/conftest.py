import os
import signal

# The tests' models are too small to gain from threads, which only fight with the servers'.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.support.bucket", "tests.support.stack", "tests.support.store"]
