import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def test_processes_that_start_together_make_one_private_ca(tmp_path):
    code = "import sys, pathlib; from wiretape.net.authority import ca_certificate as c; "
    command = [
        sys.executable,
        "-c",
        code + "print(c(pathlib.Path(sys.argv[1])).read_text())",
        tmp_path / "home",
    ]
    with ThreadPoolExecutor(4) as pool:
        (certificate,) = set(pool.map(subprocess.check_output, [command] * 4))
    key = tmp_path / "home" / "mitmproxy-ca.pem"
    assert certificate.strip() in key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert stat.S_IMODE(key.parent.stat().st_mode) == 0o700
