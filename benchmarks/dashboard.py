"""How long the dashboard takes to open a job, by the number of its metrics.

Each run is a new headless Chromium profile, with nothing cached. The browser's own clock runs from
the start of navigation to the frame after the loss curve has been drawn.
"""

import shutil
from statistics import median

from playwright.sync_api import Browser, sync_playwright
from service_setup import Service, job_id, options_of, row, table, temporary_service
from sqlalchemy import update

from hkd_store.tables import JobRow

METRICS = (1000, 1_000_000)
RUNS = 7
TIMER = """
window.drawn = new Promise((resolve) =>
  new MutationObserver(() => {
    if (!document.querySelector(".curve")) return;
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { childList: true, subtree: true }),
);
"""
HISTORY = "performance.getEntries().find((entry) => entry.name.endsWith('/history')).toJSON()"


def open_job(browser: Browser, service: Service, id: str) -> tuple[float, float, float]:
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(f"sessionStorage.setItem('hkd-key', '{service.key}');{TIMER}")
        page.goto(f"{service.url}/#/jobs/{id}")
        drawn, history = page.evaluate("drawn"), page.evaluate(HISTORY)
        return drawn, history["duration"], history["encodedBodySize"] / 1000


def main() -> None:
    with temporary_service(options_of(__doc__).parse_args()) as service:
        service.add_jobs(0, len(METRICS) - 1)
        for number, metrics in enumerate(METRICS):
            service.add_metrics(number, number, metrics)
            with service.store.database.write() as session:
                job = update(JobRow).filter_by(id=job_id(number))
                session.execute(job.values(last_event=metrics))
        service.settle()
        with service.api(), sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            table("Metrics", "Curve drawn, ms", "Of which `/history`, ms", "Its kB")
            for number, metrics in enumerate(METRICS):
                runs = [open_job(browser, service, job_id(number)) for _ in range(RUNS)]
                row(f"{metrics:,}", *(round(median(each)) for each in zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
