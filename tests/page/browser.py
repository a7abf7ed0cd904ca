"""Headless Chromium, driven over its DevTools protocol."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import shutil

import aiohttp

from allotd.broker.processes import ChildProcess, scratch_directory

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-port=0"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it does not start as root otherwise
]
PATIENCE_SECONDS = 90
KEY_CODES = {"Tab": 9, "Enter": 13}  # for the keys that the browser itself acts on


@contextlib.contextmanager
def chromium():
    """Yields the folder of its profile, where it writes its port."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    with scratch_directory("allotd-chromium-") as folder:
        process = ChildProcess([program, *FLAGS, f"--user-data-dir={folder}", "about:blank"], folder / "log")
        try:
            yield folder
        finally:
            process.stop()


class Tab:
    def __init__(self, socket):
        self.errors, self.requests = [], []
        self._socket, self._ids = socket, itertools.count(1)

    async def call(self, method, **params):
        id = next(self._ids)
        await self._socket.send_json({"id": id, "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=PATIENCE_SECONDS)).get("id") != id:
            self._note(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    def _note(self, method, params):
        if method == "Runtime.exceptionThrown" or (method == "Log.entryAdded" and params["entry"]["level"] == "error"):
            self.errors.append(params)
        elif method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])

    async def go(self, url, width=1280, height=900):
        await self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )
        await self.call("Page.navigate", url=str(url))

    async def value(self, expression):
        answer = await self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def text(self, id, containing=""):
        """An element's text, once it has some that contains this."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while (
                not (text := await self.value(f"document.getElementById('{id}')?.innerText")) or containing not in text
            ):
                assert not self.errors
                await asyncio.sleep(0.05)
        return text

    async def until(self, expression):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (value := await self.value(expression)):
                await asyncio.sleep(0.05)
        return value

    async def click(self, selector, containing=""):
        """With the mouse, on the first such element that has this text, once there is one."""
        await self.point(*await self._middle_of(selector, containing), click=True)

    async def _middle_of(self, selector, containing=""):
        return await self.until(f"""(() => {{
            const element = [...document.querySelectorAll({json.dumps(selector)})]
                .find((one) => one.innerText.includes({json.dumps(containing)}));
            element?.scrollIntoView({{block: 'center'}});
            const box = element?.getClientRects()[0];
            return box && [box.left + box.width / 2, box.top + box.height / 2];
        }})()""")

    async def tap(self, selector):
        """With a finger, which shows no tooltip."""
        x, y = await self._middle_of(selector)
        await self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        await self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    async def choose(self, id, value):
        await self.until(f"[...document.getElementById('{id}').options].some((one) => one.value === '{value}')")
        menu = f"Object.assign(document.getElementById('{id}'), {{value: '{value}'}})"
        await self.value(f"{menu}.dispatchEvent(new Event('change'))")

    async def reload(self):
        await self.value("window.isOld = true")
        await self.call("Page.reload")
        await self.until("!window.isOld")

    async def press(self, *keys):
        for key in keys:
            text = {"text": "\r"} if key == "Enter" else {}
            await self.call(
                "Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=KEY_CODES.get(key, 0), **text
            )

    async def type(self, id, text):
        await self.value(f"document.getElementById('{id}').select()")
        await self.call("Input.insertText", text=text)

    async def point(self, x, y, click=False):
        for kind in ("mouseMoved", "mousePressed", "mouseReleased")[: 3 if click else 1]:
            await self.call(
                "Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left" if click else "none", clickCount=1
            )

    async def look_up(self, id):
        await self.type("id", id)
        await self.press("Enter")

    async def screenshot(self):
        """The whole page, as PNG."""
        width, height = await self.value(
            "[innerWidth, Math.ceil(document.documentElement.getBoundingClientRect().height)]"
        )
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        return base64.b64decode(
            (await self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True))["data"]
        )


@contextlib.asynccontextmanager
async def open_tab(profile):
    port_file = profile / "DevToolsActivePort"
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (port_file.exists() and "\n" in port_file.read_text()):
            await asyncio.sleep(0.05)
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port_file.read_text().split()[0]}") as session:
        target = await (await session.put("/json/new")).json()
        try:
            async with session.ws_connect(f"/devtools/page/{target['id']}", max_msg_size=0) as socket:
                tab = Tab(socket)
                for domain in ("Runtime", "Log", "Network"):
                    await tab.call(f"{domain}.enable")
                await tab.call("Emulation.setFocusEmulationEnabled", enabled=True)
                yield tab
        finally:
            await (await session.get(f"/json/close/{target['id']}")).read()
