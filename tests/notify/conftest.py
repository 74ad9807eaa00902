import pytest

from tests.notify.webhooks import Webhook


@pytest.fixture
def hook(monkeypatch):
    with Webhook() as webhook:
        monkeypatch.setenv("CHAT", webhook.address)
        yield webhook
