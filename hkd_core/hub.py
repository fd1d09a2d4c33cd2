"""Settings of the Hugging Face Hub's client."""

# epoll counts milliseconds in 32 bits, and httpcore2 raises OverflowError for a longer wait.
_LONGEST_SECONDS = 2**31 // 1000


def bound_hub_timeout() -> int:
    """Makes an HF_HUB_ETAG_TIMEOUT that means "for ever" usable, and returns it."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_SECONDS)
    return constants.HF_HUB_ETAG_TIMEOUT
