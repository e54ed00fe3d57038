from playwright.sync_api import expect

from tests.harness.redis import RedisServer
from tests.harness.serve import Serve
from tests.harness.waiting import eventually


def test_sign_in_and_pause_work_while_redis_is_down(open_page, site, tmp_path):
    with RedisServer(tmp_path / "redis") as redis, Serve(tmp_path, workers=1, redis_url=redis.url) as serve:
        # This session comes from another node, which shares only the admin token.
        elsewhere = open_page(site)
        elsewhere.goto(f"{serve.url}/ui")
        expect(elsewhere.get_by_role("main")).to_contain_text("No experiments yet")
        elsewhere.close()

        key = serve.create()
        redis.stop()
        page = open_page(serve, signed_in=False)
        page.goto("/ui")
        page.get_by_label("Admin token").fill(serve.token)
        page.keyboard.press("Enter")
        expect(page.locator("#problems")).to_contain_text("Redis")
        page.get_by_role("link", name=key).click()
        expect(page.get_by_role("main")).to_contain_text("Results are unavailable")
        page.get_by_role("link", name="Pause").click()
        expect(page.locator(".headline")).to_contain_text("50% of traffic")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("status")).to_contain_text("Paused on this node")
        expect(page.locator(".title")).to_contain_text("Paused")
        eventually(lambda: serve.assign(key, "u1")["reason"] == "paused")
        assert "Needs attention" in page.request.get("/ui/status").text()
        assert "Unavailable until Redis is back" in page.request.get("/ui/events").text()

        redis.start()
        expect(page.locator("#history")).to_contain_text("Paused")
        assert "Traceback" not in serve.output()

        serve.kill_all()
        expect(page.get_by_role("alert")).to_contain_text("out of date")
        expect(page.locator("#offline")).to_be_visible()


def test_an_emptied_redis_is_rebuilt_from_the_status_page(open_page, tmp_path):
    with RedisServer(tmp_path / "redis") as redis, Serve(tmp_path, workers=1, redis_url=redis.url) as serve:
        key = serve.create()
        serve.assign(key, "u1")
        page = open_page(serve)
        redis.client.flushall()
        page.goto("/ui/status")
        page.get_by_role("button", name="Rebuild from the archive").click()
        expect(page.locator("#summary")).to_contain_text("This node sees no problem", timeout=30_000)
        eventually(lambda: serve.total(key) == 1)
