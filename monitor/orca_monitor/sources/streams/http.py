"""An HTTP client restricted to the configured host. Its errors omit URLs, which hold secrets."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urljoin, urlsplit

import requests
import urllib3

from orca_monitor.errors import OrcaError

MAX_REDIRECTS = 5


class NotFoundError(OrcaError):
    """The server responded with HTTP 403, 404 or 410."""


class HttpClient:
    def __init__(self, url: str, timeout_s: float) -> None:
        parts = urlsplit(url)
        self._host, self._timeout_s = parts.hostname, timeout_s
        self._requires_https = parts.scheme == "https"
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "orca-monitor"
        if parts.username is not None:
            self._session.auth = unquote(parts.username), unquote(parts.password or "")

    @contextmanager
    def open_url(
        self, url: str, headers: dict[str, str] | None = None
    ) -> Iterator[requests.Response]:
        """Yield a successful response, or HTTP 416 for a range request, with an unread body."""
        try:
            with self._follow_redirects(url, headers) as response:
                status = response.status_code
                if not (response.ok or (status == 416 and "Range" in (headers or ()))):
                    error_type = NotFoundError if status in (403, 404, 410) else OrcaError
                    raise error_type(f"the server returned HTTP {status}")
                yield response
        except requests.exceptions.SSLError as error:
            raise OrcaError("invalid TLS certificate or handshake") from error
        except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            raise OrcaError(f"no data received for {self._timeout_s:g} s") from error
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise OrcaError("the connection failed") from error
        except ValueError as error:
            raise OrcaError("malformed HTTP response") from error

    def fetch_bytes(self, url: str, max_bytes: int) -> bytes:
        with self.open_url(url) as response:
            return read_body(response, max_bytes)

    def _follow_redirects(self, url: str, headers: dict[str, str] | None) -> requests.Response:
        for _ in range(MAX_REDIRECTS):
            parts = urlsplit(url)
            if parts.hostname != self._host:
                raise OrcaError(
                    f"redirect or link to another host, {parts.hostname}; set url to that host"
                )
            if self._requires_https and parts.scheme != "https":
                raise OrcaError(
                    f"redirect or link from HTTPS to plain HTTP on host {parts.hostname}"
                )
            response = self._session.get(
                url, headers=headers, stream=True, timeout=self._timeout_s, allow_redirects=False
            )
            if not response.is_redirect:
                return response
            response.close()
            url = urljoin(url, response.headers["location"])
        raise OrcaError(f"redirect loop: stopped after {MAX_REDIRECTS} redirects")


def read_body(response: requests.Response, max_bytes: int) -> bytes:
    content = response.raw.read(max_bytes + 1, decode_content=True)
    if len(content) > max_bytes:
        raise OrcaError(f"response body exceeds {max_bytes >> 20} MiB")
    return bytes(content)
