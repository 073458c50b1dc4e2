import json
from contextlib import nullcontext

import pytest

from netjail.config.model import Policy, plan_of
from netjail.policy.services import ServiceRules
from netjail.policy.target import Target
from netjail.services import offline
from netjail.services.pypi import Pypi
from netjail.services.service import Closed
from tests.unit.services.rig import HOST, Rig, encoded

NOW = 1_800_000_000
OLD, YOUNG = "2027-01-12T08:00:00.000Z", "2027-01-12T08:00:01Z"  # three days, and a second less
SIMPLE = {"content-type": Pypi.page_type}
WHEEL = "/packages/ab/My_Lib-{}-py3-none-any.whl"


def packument(times, **tags):
    versions = {version: {"version": version} for version in times}
    return {"dist-tags": tags, "versions": versions, "time": {k: v for k, v in times.items() if v}}


def project(times, link=f"../..{WHEEL}#sha256=00"):
    files = [
        {"filename": f"My_Lib-{x}-py3-none-any.whl", "url": link.format(x), "upload-time": time}
        for x, time in times.items()
    ]
    return {"files": files, "versions": list(times)}


def page(document, status=200):
    return offline.response(encoded(document), SIMPLE, status)


def get(rig, url, **served):
    return rig.ask("GET", url, now=NOW, **served)


@pytest.mark.parametrize(
    ("service", "url", "action"),
    [
        ("npm", "/left", "index left"),
        ("npm", "/repo/npm/@acme%2fui", "index @acme/ui"),
        ("npm", "/@acme/ui/-/ui-1.0.0-rc.1.tgz", "download @acme/ui@1.0.0-rc.1"),
        ("npm", "/@acme/ui/-/@acme/ui-1.0.0.tgz", "download @acme/ui@1.0.0"),
        ("npm", "/blobs/ab.tgz?signature=1", "download ab.tgz"),
        ("npm", "/-/ping?write=true", "ping"),
        ("npm", "/-/npm/v1/keys", "signatures"),
        ("pypi", "/simple/", "list projects"),
        ("pypi", "/root/dev/+simple/my-lib/", "index my-lib"),
        ("pypi", "/pypi/my-lib/1.0/json", "index my-lib"),
        (
            "pypi",
            "/f/a-1%2Bcpu-py3-none-any.whl.metadata",
            "download a-1+cpu-py3-none-any.whl.metadata",
        ),
    ],
)
def test_a_download_passes_unread_and_no_other_method_does(service, url, action):
    judged = get(Rig(service), url)
    assert (judged.passes, judged.action.text, judged.action.on_body) == (True, action, None)
    for method in "PUT", "POST", "DELETE", "PATCH":
        with pytest.raises(Closed, match="only downloads"):
            Rig(service).ask(method, url)


@pytest.mark.parametrize(
    ("service", "url"),
    [
        *(("npm", x) for x in ("/", "/left?write=true", "/-/whoami", "/-/npm/v1/tokens")),
        *(("npm", x) for x in ("/-/v1/search?text=a", "/a/-/a-1.0.0.tgz/-/ping", "/a;b")),
        *(("pypi", x) for x in ("/", "/account/login/", "/simple/a/?b", "/a-1.whl;/simple/a/")),
    ],
)
def test_other_endpoints_are_closed(service, url):
    with pytest.raises(Closed):
        get(Rig(service), url)


@pytest.mark.parametrize(
    ("service", "url"),
    [
        *(("npm", x) for x in ("/blobs/a/-/b-1.0.0.tgz", "/a/-/a-1.0.0.tgz?version=2")),
        *(("pypi", x) for x in ("/simple/", "/pypi/a/json")),
    ],
)
def test_min_age_closes_what_it_cannot_date(service, url):
    assert get(Rig(service), url).passes
    with pytest.raises(Closed):
        get(Rig(service, min_age="3d"), url)


def test_index_opens_a_registry_at_an_unusual_path():
    assert get(Rig("pypi", index=f"https://{HOST}/whl/cpu"), "/whl/cpu/torch/").passes
    assert get(Rig("npm", index=f"https://{HOST}/g/-/npm"), "/g/-/npm/a").action.text == "index a"


def test_a_packument_loses_young_and_undated_versions_and_latest_goes_back():
    times = {"1.9.0": OLD, "1.10.0": OLD, "1.11.0-rc.1": OLD, "3.0.0": OLD}
    whole = packument(times | {"2.0.0": YOUNG, "2.1.0": None}, latest="2.0.0", a="2.1.0", b="3.0.0")
    judged = get(Rig("npm", min_age="3d"), "/a")
    assert judged.action.headers == {"accept": "application/json"}
    shown = json.loads(judged.body(whole | {"stagedVersions": {"versions": {"4.0.0": {}}}}))
    assert shown == packument(times, latest="1.10.0", b="3.0.0")


def test_a_project_loses_young_and_undated_files():
    judged = get(Rig("pypi", min_age="3d"), "/simple/my-lib/")
    shown = judged.body(project({"1": OLD, "2": YOUNG, "3": None, "4": "soon"}), SIMPLE)
    assert json.loads(shown) == project({"1": OLD})


@pytest.mark.parametrize(
    ("service", "url", "body", "headers"),
    [
        ("npm", "/a/2.0.0", {"version": "2.0.0"}, None),
        ("npm", "/a", {"versions": {"1.0.0": {}}}, None),
        ("pypi", "/simple/a/", b"<a href='a-1.zip'>", {"content-type": "text/html"}),
        ("pypi", "/simple/a/", project({"1": None}), SIMPLE),
    ],
)
def test_a_page_without_dates_is_refused(service, url, body, headers):
    with pytest.raises(Closed, match="min_age needs"):
        get(Rig(service, min_age="3d"), url).body(body, headers)


def test_a_client_that_reads_only_html_is_told_what_to_use():
    with pytest.raises(Closed, match=r"pip 22\.2"):
        Rig("pypi", min_age="3d").ask("GET", "/simple/a/", headers={"accept": "text/html"})


FILES = [
    ("npm", "/r/@s/a/-/a-{}.tgz", "/r/@s%2fa", packument),
    ("pypi", WHEEL, "/simple/my-lib/", project),
    ("pypi", f"/r{WHEEL}.metadata", "/r/simple/my-lib/", project),
]


@pytest.mark.parametrize("has_read_the_page", [False, True])
@pytest.mark.parametrize(("service", "file", "url", "made"), FILES)
def test_a_file_is_dated_by_its_page(service, file, url, made, has_read_the_page):
    rig, document = Rig(service, min_age="3d"), made({"1": OLD, "2": YOUNG, "3": None})
    served = {} if has_read_the_page else {url: page(document)}
    if has_read_the_page:
        get(rig, url).body(document, SIMPLE)
    assert get(rig, file.format(1), served=served).passes
    for version, why in (2, "younger than min_age.*1h"), (3, "no date"):
        with pytest.raises(Closed, match=why):
            get(rig, file.format(version), served=served)
    with pytest.raises(Closed, match="no index lists it"):
        get(rig, file.format(4), served={url: page(document)})
    with pytest.raises(Closed, match="answered 404"):
        get(rig, file.format(5), served={url: page(made({"5": OLD}), 404)})


def test_an_old_file_does_not_vouch_for_another_of_its_name():
    served = {"/simple/my-lib/": page(project({"1": OLD}))}
    for url in WHEEL.replace("/ab/", "/cd/"), WHEEL + "?id=2":
        with pytest.raises(Closed, match="no index lists it"):
            get(Rig("pypi", min_age="3d"), url.format(1), served=served)


def test_an_sdist_with_dashes_finds_its_project():
    listed = {"files": [{"url": "/a-2fa-1.0-1.tar.gz", "upload-time": OLD}]}
    served = {"/simple/a-2fa-1-0/": page({}, 404), "/simple/a-2fa/": page(listed)}
    assert get(Rig("pypi", min_age="3d"), "/a-2fa-1.0-1.tar.gz", served=served).passes


def test_only_the_listed_index_vouches():
    rig = Rig("pypi", min_age="3d", index="https://index.example.com/simple/")
    get(rig, "/theirs/simple/my-lib/").action.on_head(page({}))
    get(rig, "/theirs/simple/my-lib/").body(project({"2": OLD}, WHEEL), SIMPLE)
    listed = page(project({"2": YOUNG}, f"https://{HOST}{WHEEL}"))
    with pytest.raises(Closed, match="younger"):
        get(rig, WHEEL.format(2), served={"index.example.com/simple/my-lib/": listed})


@pytest.mark.parametrize(
    ("host", "index", "vouches"),
    [
        (HOST, "/r/+simple", True),
        (HOST, "/theirs/simple", False),
        ("b.example", "/r/simple", False),
    ],
)
def test_without_index_a_page_dates_only_the_files_beside_it(host, index, vouches):
    rig, file = Rig("pypi", min_age="3d"), "/r/+f/My_Lib-{}-py3-none-any.whl"
    rules = ServiceRules(rig.rulebook, Target("tls", HOST, None, 443, "GET", "/"))
    request = offline.request("GET", f"{index}/my-lib/", host=host, now=NOW)
    action = offline.run(rig.service.judge(request, rules))
    action.on_head(page({}))
    offline.run(action.on_body(page(project({"2": OLD}, f"https://{HOST}{file}"))))
    with nullcontext() if vouches else pytest.raises(Closed, match="as index: URL"):
        assert get(rig, file.format(2), served={"/simple/my-lib/": page({}, 404)}).passes


def test_a_policy_cannot_add_to_the_ceilings_index():
    policy, ceiling = (
        Policy(allow=[{"host": HOST, "service": "pypi", "index": f"https://{x}.example/"}])
        for x in "ab"
    )
    target = Target("tls", HOST, None, 443, "GET", "/")
    rules = ServiceRules(plan_of(policy, ceiling).rulebook, target)
    assert rules.listed("index") == ["https://b.example/"]


def test_a_redirect_opens_its_own_target_for_as_long_as_the_file_is_old_enough():
    rig, served = Rig("pypi", min_age="3d"), {"/simple/my-lib/": page(project({"1": OLD}))}
    moved = offline.response(b"", {"location": "/blob/1?key=a%2Fb"}, 302)
    get(rig, WHEEL.format(1), served=served).action.on_head(moved)
    assert get(rig, "/blob/1?key=a%2fb").action.text == "download My_Lib-1-py3-none-any.whl"
    for url, now in ("/blob/2?key=a%2Fb", NOW), ("/blob/1?key=a%2Fb", NOW - 1):
        with pytest.raises(Closed):
            rig.ask("GET", url, now=now)


def listing(url):
    """A packument whose one version is old, and lies at `url`."""
    return page({"versions": {"1": {"dist": {"tarball": url}}}, "time": {"1": OLD}})


def test_an_old_version_does_not_vouch_for_a_strangers_tarball_on_a_second_host():
    rig = Rig("npm", min_age="3d", index="https://index.example.com/")
    served = {"index.example.com/a": listing(f"https://{HOST}/ours/a/-/a-1.tgz")}
    assert get(rig, "/ours/a/-/a-1.tgz", served=served).passes
    with pytest.raises(Closed, match="no index lists it"):
        get(rig, "/theirs/a/-/a-1.tgz", served=served)


def test_only_the_listed_registry_vouches_on_its_own_host():
    rig = Rig("npm", min_age="3d", index=f"https://{HOST}/r/")
    theirs = listing(f"https://{HOST}/r/theirs/a/-/a-1.tgz")
    served = {"/r/theirs/a": theirs, "/r/a": listing("https://upstream.example/a/-/a-1.tgz")}
    assert get(rig, "/r/a/-/a-1.tgz", served=served).passes  # npm puts its own registry in a URL
    with pytest.raises(Closed, match="no index lists it"):
        get(rig, "/r/theirs/a/-/a-1.tgz", served=served)


def test_a_manifest_cannot_pose_as_a_packument():
    """Its author writes the fields of /NAME/TAG, and the registry adds `dist`."""
    forged = packument({"2": OLD}) | {"version": "2", "dist": {}}
    with pytest.raises(Closed, match="min_age needs"):
        get(Rig("npm", min_age="3d"), "/a/2").body(forged)
    with pytest.raises(Closed, match="min_age needs"):
        get(Rig("npm", min_age="3d"), "/a/a/-/a-2.tgz", served={"/a/a": page(forged)})


@pytest.mark.parametrize("name", ["a", "@s/a", "@s%2fa"])
def test_one_versions_page_is_dated_by_its_index(name):
    rig = Rig("npm", min_age="3d", index=f"https://{HOST}/r/")
    listed = page(packument({"1.0.0": OLD, "2.0.0": YOUNG}, latest="2.0.0"))
    served = {f"/r/{name.replace('/', '%2f')}": listed}
    assert get(rig, f"/r/{name}/1.0.0", served=served).passes
    for version in "2.0.0", "latest", "1.0.0?version=2", "1.0.0/2.0.0":
        with pytest.raises(Closed):
            get(rig, f"/r/{name}/{version}", served=served)


@pytest.mark.parametrize("index", [f"https://{HOST}/r/", "https://index.example.com/"])
def test_npm_has_no_pages_outside_its_index(index):
    with pytest.raises(Closed):
        get(Rig("npm", index=index), "/api/security/token")


@pytest.mark.parametrize("url", ["/-/v1/search/a.tgz?text=a", "/-/npm/v1/tokens/a.tgz"])
def test_an_ending_does_not_make_a_download_of_npms_own_endpoints(url):
    with pytest.raises(Closed):
        get(Rig("npm"), url)


def test_a_redirect_opens_no_other_reading_of_its_target():
    rig = Rig("pypi")
    moved = offline.response(b"", {"location": "/blob?key=a%26b%3D1"}, 302)
    get(rig, WHEEL.format(1)).action.on_head(moved)
    assert get(rig, "/blob?key=a%26b%3d1").passes
    for url in "/blob?key=a&b=1", "/blob%3Fkey=a%26b%3D1":
        with pytest.raises(Closed):
            get(rig, url)


@pytest.mark.parametrize(("service", "file", "url", "made"), FILES[:2])
def test_the_min_age_of_an_index_holds_for_its_files(service, file, url, made):
    index = f"https://index.example.com:8443{'/r/' if service == 'npm' else '/simple/'}"
    rig, both = Rig(service), {"service": service, "index": index}
    rules = [{"host": "index.example.com:8443", "min_age": "3d", **both}, {"host": HOST, **both}]
    rig.rulebook = plan_of(Policy(allow=rules)).rulebook
    with pytest.raises(Closed, match="min_age needs its date"):
        get(rig, file.format(2), served={f"index.example.com{url}": page(made({}))})
