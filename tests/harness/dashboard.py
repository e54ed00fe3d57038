import html
import re

import httpx


class Visitor(httpx.Client):
    """Someone signed in to the dashboard, without a browser."""

    def __init__(self, url, token=None):
        super().__init__(base_url=url, timeout=60, verify=False, trust_env=False)
        self._token = token

    def __enter__(self):
        super().__enter__()
        if self._token:
            assert self.post("/ui/sign-in", data={"token": self._token}).status_code == 303
        return self

    def hidden(self, path, **query):
        """The hidden fields of a page's forms."""
        page = self.get(path, params=query).text
        fields = re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', page)
        return {name: html.unescape(value) for name, value in fields}


def convert(api, key, users, event, rates, **fields):
    """Enrol `users`, and send `event` for an exact share of each variant's."""
    by_variant = {}
    for user, answer in api.assign_all(key, users).items():
        if answer["enrolled"]:
            by_variant.setdefault(answer.get("shadow_variant", answer["variant"]), []).append(user)
    api.send(
        [
            {"user_id": user, "event": event, "value": 5 + at % 7 * (at % 11), **fields}
            for variant, enrolled in by_variant.items()
            for at, user in enumerate(enrolled[: round(rates[variant] * len(enrolled))])
        ]
    )
