"""Reads metrics from a dcgm-exporter's page."""

import base64
import logging
import re
from collections.abc import Sequence
from contextlib import closing
from time import monotonic, time
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from gputop.base.suppress import log_once
from gputop.base.text import safe_text
from gputop.sources.dcgm import fields, notes
from gputop.sources.dcgm.fields import DCGM_FIELDS, DcgmReading, EntityKey, RawValues

logger = logging.getLogger(__name__)

_SCRAPE_INTERVAL_S = 5.0
_MAX_BACKOFF_S = 60.0
_TIMEOUT_S = 3.0
_MAX_PAGE_MIB = 8

_FIELD_IDS = {
    **{f"PROF_{name}": f.id for f in DCGM_FIELDS for name in (f.name, f.name_since_4_6) if name},
    **dict.fromkeys(("PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO"), fields.ENGINE_ACTIVE),
    **dict.fromkeys(("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO"), fields.UTILIZATION),
}
# The exporter's file of 1.x names has them in lower case.
_METRIC_LINE_PATTERN = re.compile(rf"^DCGM_FI_({'|'.join(_FIELD_IDS)})\{{.*", re.M | re.I | re.A)
_UUID_PATTERN = re.compile(r'[{,] ?(?:UUID|uuid)="([^"\n]+)"')


class _ScrapeError(Exception):
    """The page cannot be had. The text is shown to the user, so it never quotes the URL."""


def _fetch(url: SplitResult) -> str:
    """Get the page with http.client, which unlike urllib knows neither proxies nor redirects."""
    import http.client  # with ssl and email, too slow a load for those who use no exporter

    headers = {"Accept": "text/plain"}
    if url.username is not None:
        secret = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(secret).decode()}"
    target = (url.path if url.path.strip("/") else "/metrics") + (url.query and f"?{url.query}")
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    deadline = monotonic() + _TIMEOUT_S
    page = bytearray()
    try:
        port = url.port or kind.default_port
        with closing(kind(url.hostname or "", port, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", quote(target, safe="/%?&=:@+,;"), headers=headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise _ScrapeError(f"it answers with HTTP status {response.status}")
                while chunk := response.read1(1 << 16):
                    page += chunk
                    if len(page) > _MAX_PAGE_MIB << 20:
                        raise _ScrapeError(f"its page is larger than {_MAX_PAGE_MIB} MiB")
                    if monotonic() > deadline:
                        raise TimeoutError
                if response.length:  # the last number may have lost digits
                    raise _ScrapeError("its page was cut short")
    except TimeoutError:
        raise _ScrapeError(f"it takes more than {_TIMEOUT_S:g} s") from None
    except OSError as error:
        raise _ScrapeError(error.strerror or "it closed the connection") from None
    except (http.client.HTTPException, ValueError):  # their texts may quote the URL
        raise _ScrapeError("it gives no valid HTTP answer") from None
    return page.decode(errors="replace")


def _parse_page(page: str) -> dict[EntityKey, RawValues]:
    """Parse the page. Each GPU on it gets an entry, even if it has none of the fields."""
    from prometheus_client.parser import text_string_to_metric_families

    values: dict[EntityKey, RawValues] = {(uuid, None): {} for uuid in _UUID_PATTERN.findall(page)}
    if not values:
        raise _ScrapeError("its page has no GPU metrics")
    for line in _METRIC_LINE_PATTERN.finditer(page):
        # A line at a time: the exporter does not escape labels, so one may be malformed.
        try:
            (family,) = text_string_to_metric_families(line[0])
            sample = family.samples[0]
            age_s = 0 if sample.timestamp is None else time() - float(sample.timestamp)
            if age_s <= fields.MAX_SAMPLE_AGE_S:
                uuid = sample.labels.get("UUID") or sample.labels["uuid"]
                instance = sample.labels.get("GPU_I_ID")
                key = uuid, int(instance) if instance else None
                values.setdefault(key, {})[_FIELD_IDS[line[1].upper()]] = float(sample.value)
        except (ValueError, LookupError, OverflowError) as error:
            log_once(logger, "parse", line[1], type(error).__name__)
    return values


def _explain_missing(_uuid: str, missing: list[fields.DcgmField]) -> str:
    return notes.EXPORTER_FIELDS_MISSING.format(names=notes.join_names(missing))


class ExporterScraper:
    """Scrapes every few seconds, or less often after failures."""

    name = "dcgm-exporter"

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._address = safe_text(self._url.netloc.rpartition("@")[2])
        self._values: dict[EntityKey, RawValues] = {}
        self._failure_note: str | None = None
        self._scrape_at = 0.0
        self._backoff_s = _SCRAPE_INTERVAL_S

    def _scrape(self) -> None:
        try:
            self._values = _parse_page(_fetch(self._url))
            self._failure_note = None
            self._backoff_s = _SCRAPE_INTERVAL_S
        except _ScrapeError as error:
            if self._failure_note:
                self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S)
            cause = safe_text(str(error))
            self._failure_note = notes.EXPORTER_DOWN.format(address=self._address, cause=cause)
        self._scrape_at = monotonic() + self._backoff_s

    def read(self, uuids: Sequence[str]) -> DcgmReading:
        if monotonic() >= self._scrape_at:
            self._scrape()
        if self._failure_note:
            return DcgmReading({}, dict.fromkeys(uuids, self._failure_note))
        stuck = {uuid for uuid in uuids if fields.is_stuck(self._values.get((uuid, None), {}))}
        unknown = notes.EXPORTER_UNKNOWN_GPU.format(address=self._address)
        return notes.make_reading(uuids, self._values, stuck, unknown, _explain_missing)

    def close(self) -> None:
        """No connection is kept between scrapes."""
