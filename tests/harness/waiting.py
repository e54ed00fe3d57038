import time


def eventually(check, seconds=30):
    """Repeat `check` until it neither fails an assertion nor returns False. The limit is against a hang."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result is not False, f"{getattr(check, '__name__', check)} never held"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)
