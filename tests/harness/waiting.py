import time


def wait_until(condition, what, timeout=60):
    """Returns the first true result of `condition`. `what` completes "timed out waiting for"."""
    give_up, pause = time.monotonic() + timeout, 0.005
    while True:
        if result := condition():
            return result
        if time.monotonic() > give_up:
            raise TimeoutError(f"timed out after {timeout} s waiting for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.2)
