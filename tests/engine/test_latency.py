import time

from hkd import latency


def test_the_median_leaves_out_the_first_run_and_stops_when_the_time_is_spent(monkeypatch):
    clock, costs = [0.0], iter([9, 0.1, 0.5, 0.2, 0.4, 0.3, 9])
    monkeypatch.setattr(time, "perf_counter", lambda: sum(clock))
    assert latency.median_ms(lambda: clock.append(next(costs)), seconds=1.4) == 300
    assert list(costs) == [9]
