"""What counts as a secret in a text. In the cases, «» marks what is masked, ⏎ a line break and ⇥ a tab."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chat import question, recording
from wiretape.privacy.redaction import redact
from wiretape.privacy.text import mask_text

SECRETS = r"""
AWS_SECRET_ACCESS_KEY=«wJalrXUtnFEMI/K7MDENG/bPxRfiCYzQ8mKq2Lp7»
aws_secret_access_key = «/JalrXUtnFEMI/K7MDENG/bPxRfiCYzQ8mKq2Lp7»
DATABASE_URL=postgres://app:«s3cr3t-pw»@db:5432/app
REDIS_URL=redis://:«p@ss#word»@cache/0
git clone https://«9f8e7d6c5b4a39281706f5e4d3c2b1a0»@git.invalid/a.git
POSTGRES_PASSWORD=«postgres»
export DB_PASS='«two words»'
export SMTP_PASSWORD="«correct horse battery staple»"
DB_PASSWORD=«p@ss&w0rd;x=1» # rotate in May
PGPASSWORD=«letmein» psql -h db
     3⇥GITHUB_TOKEN=«0123456789abcdef0123456789abcdef01234567»
STRIPE_KEY_PROD=«a8Kd93mZq0Lx7Vb2»
SLACK_TOKEN=«my-canary-token»
SECRET_KEY_BASE=«9f8e7d6c5b4a39281706»
SECRET_KEY = '«django-insecure-x#k2(p!0^z&8@w=+f$5»'
JWT_SECRET=«$ecr3t!»
API_KEY_FOR_BILLING=«a8Kd93mZq0Lx7Vb2»
  POSTGRES_PASSWORD: «postgres»
      - MYSQL_ROOT_PASSWORD=«example»
  password: «swordfish» # the test box
config/database.yml:12:  password: «swordfish»
  - name: DB_PASSWORD⏎    value: «swordfish»
  client-key-data: «LS0tLS1CRUdJTiBSU0EgUFJJVkFURQ==»
api_keys:⏎  - «a8Kd93mZq0Lx7Vb2»⏎  - «b8Kd93mZq0Lx7Vb2»
password = «swordfish»
spring.datasource.password=«swordfish»
Server=db;User Id=sa;Password=«Swordfish!»;Encrypt=true
host=db user=app password=«swordfish» dbname=app
{"password": "«postgres»", "user": "app"}
{"password": «123456», "port": 5432}
{"db_password":"«a\"b\\c é»"}
{'api_key': '«abc123»', 'n': 1}
{"client_secret": {"value": "«a8Kd93mZq0Lx7Vb2»", "expires_at": 1}}
{"Name": "/app/db_password", "Type": "SecureString", "Value": "«swordfish»"}
{"token": "«tok-canary-1234»"}
{"key": "«a8Kd93mZq0Lx7Vb2Nn4R»"}
{"api_keys": ["«abc123def»", "«def456ghi»"]}
{"auths": {"r.invalid": {"auth": "«bWU6c3dvcmRmaXNoMTIz»"}}}
//registry.invalid/:_authToken=«9f8e7d6c-5b4a-3928-1706-f5e4d3c2b1a0»
curl -H 'Authorization: Bearer «abc123def»' https://a.invalid
curl -H "Authorization: Basic «bWU6cHc=»" -H "X-Api-Key: «whatever»" https://a.invalid
curl -H 'Cookie: theme=dark; sid=«a8Kd93mZq0Lx7Vb2»' https://a.invalid
> PRIVATE-TOKEN: «a8Kd93mZq0Lx7Vb2»
headers = {"Authorization": "Bearer «a8Kd93mZq0Lx7Vb2»"}
curl -u admin:«swordfish» https://a.invalid
curl 'https://a.invalid/v1?api_key=«abc123def»&page=2'
mysql -u root -p«swordfish» app
deploy --password «swordfish» --verbose
deploy --api-key=«abc123def» --verbose
machine a.invalid login me password «swordfish»
ENV DB_PASSWORD «swordfish»
CREATE USER app WITH PASSWORD '«swordfish»';
<password>«swordfish»</password>
<add key="ApiKey" value="«abc123def»" />
client = OpenAI(api_key="«abc123def»", timeout=5)
const apiKey: string = '«abc123def»';
password := "«swordfish»"
os.environ["SERVICE_API_KEY"] = "«abc123def»"
key = os.getenv("SERVICE_API_KEY", "«abc123def»")
environ({'A': '1', 'DB_PASSWORD': '«swordfish»'})
b'A=1\nDB_PASSWORD=«swordfish»\nB=2'
The admin password is «hunter2».
**API key:** `«abc123def»`
Password: «Tr0ub4dor&3»
"url": "https://mcp.tools.invalid/s/«a8Kd93mZq0Lx7Vb2Nn4Rt5Yu»/sse"
WEBHOOK=https://hooks.chat.invalid/services/T01/B02/«a8Kd93mZq0Lx7Vb2Nn4Rt5Yu»
SECRET_KEY = '«django-insecure-7x$(k2#l=m+n-o_p9@w!q&z^r*t0v5y»'
DB_PASSWORD=«aB3(x9)Lq7»
{"password": "«x9{Lq}7zP2»", "password_confirmation": "«swordfish»"}
PASSWORD_ADMIN=«Tr0ub4dor3x» DB_PW=«swordfish» DB_CREDS=«me:hunter22»
api_key_backup: «9f8e7d6c5b4a39281706f5e4d3c2b1a0»
spring.datasource.password: «Swordfish»
  password: «cGFzcw==»
Server=db;Uid=sa;Pwd=«swordfish»;
DATABASE_URL=postgres://app:«ab/cd+Ef12==»@db/app
SMTP_URL=smtp://me@a.invalid:«swordfish»@mail.invalid:587
  password: «FJDxPpQlfDhL»
  password: «qECgciasxYZZ»
  secret: «1z@rs2&ocn=v^4ke»
DSN=app:«swordfish»@tcp(db:3306)/app
curl -H "Accept: text/plain" \⏎  -u admin:«swordfish» https://a.invalid
redis-cli -h cache -a «swordfish» ping
requests.get(url, auth=("me", "«swordfish»")); smtp.login('me', '«swordfish»')
https://bots.invalid/bot123456789:«AAHa8Kd93mZq0Lx7Vb2Nn4Rt5Yua8Kd93mZ»/getMe
"""
HARMLESS = r"""
--- PASS: TestLogin2FA (0.00s)
{"@inquirer/password": "^4.0.10", "next-auth": "5.0.0-beta.25"}
{"prior_authorization": "denied", "credentials": "MD, PhD", "showPassword": "Show"}
{"token": "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"}
INVALID_API_KEY = 401
PASSWORD_HASHER=pbkdf2_sha256
  password: String!
http://localhost:port/@vite/client and app:%s@tcp(db)/app
api_key = os.environ["KEY"]
API_KEY = os.getenv("OPENAI_API_KEY")
API_KEY=os.environ.get("KEY")
OPENAI_API_KEY = settings.OPENAI_API_KEY
    password: str
    password: SecretStr
    api_key: Optional[str] = None
    api_key: str | None = None
  password?: string;
  apiKey: process.env.OPENAI_API_KEY,
  token: accessToken,
def login(user, password=None, token=""):
connect(user=user, password=password, secret=s3_secret)
    password=value⏎)
    self.password = password
    password = password1
    secret = b64decode(raw)
    api_key = await load_key()
password = getpass("Password: ")
password = input("Enter password: ") + "x"
if password == confirmation:
if not password:⏎    raise ValueError("password is required")
sorted(rows, key=lambda row: row.key)
e.password=t;e.token=n
Password string `json:"password"`
OPENAI_API_KEY=
OPENAI_API_KEY=your-api-key-here
OPENAI_API_KEY=sk-...
OPENAI_API_KEY=<your key>
OPENAI_API_KEY=$OPENAI_API_KEY
export TOKEN=$(gh auth token)
  password: ${{ secrets.DB_PASSWORD }}
  password: "{{ vault_db_password }}"
  api_key: os.environ/OPENAI_API_KEY
  password: !Ref DatabasePassword
  secretName: tls-cert-2024
  id-token: write
GOOGLE_APPLICATION_CREDENTIALS=/etc/app/service-account.json
PRIVATE_KEY=~/.ssh/id_ed25519
PWD=/home/me/project2
MAX_TOKENS=4096
TOKENIZERS_PARALLELISM=false
SORT_KEY=created_at
API_KEY_HEADER = "X-API-Key"
PASSWORD_FIELD = "password"
GPG_KEY=7169605F62C751356D054A26A821E680E5FA6305
curl -H "Authorization: Bearer $TOKEN" https://a.invalid
curl -H 'Authorization: Bearer YOUR_API_KEY' https://a.invalid
headers = {"Authorization": f"Bearer {token}"}
headers = {"Authorization": "Bearer " + token}
postgres://user:password@localhost:5432/db
f"postgres://{user}:{password}@{host}/db"
ssh://git@git.invalid:22/a.git and http://localhost:3000/@vite/client
fetch(url, {credentials: "include"})
{"password": "Password", "secret": "Enter your secret", "api_key": "string"}
{"password": ["This field is required."], "token": null, "secret": false}
{"required": ["password", "api_key", "email"]}
{"key": "PROJ-1234", "token": "Hello", "max_tokens": 5}
{"key": "550e8400-e29b-41d4-a716-446655440000", "next_page_token": "a8Kd93mZq0Lx7Vb2"}
{"key": "uploads/2024/a8Kd93mZq0Lx7Vb2.png", "public_key": "a8Kd93mZq0Lx7Vb2"}
re.search(r"password=(\w+)", line)
print("password: incorrect")
Your password is incorrect. The secret is patience. Use the --password flag to set it.
Password: at least 12 characters
tests/test_auth.py::test_password PASSED [ 50%]
FATAL: password authentication failed for user "postgres"
Author: Some One <one@a.invalid>
docker run -u 1000:1000 -p 8080:80 app
if "-----BEGIN PRIVATE KEY-----" in data: return parse_private_key_from_pem(data)
https://git.invalid/org/mcp/blob/9f8e7d6c5b4a39281706f5e4d3c2b1a09f8e7d6c/README.md
a risk-assessment-framework-2026-final-v2 and sk-learn-is-a-library-for-python
hf_hub_download_with_a_very_long_name_indeed in ASIAPACIFICREGIONALOFFICES
request.headers["Authorization"] = f"Bearer {token}"
SIGNED = ("authorization", "x-amz-content-sha256", "x-amz-date")
STORAGE_KEY = "my-app-saved-settings"
    credentials: "AsyncCredentials"
password = await read.password('Password:', creds.password)
  withCredentials: kEnumerableProperty
"""
PEM = "-----{} RSA PRIVATE KEY-----"
NUMBERED_PEM = f"  1⇥«{PEM.format('BEGIN')}»⏎  2⇥«{'Zq7' * 20}»⏎  3⇥«Zq7+/w==»⏎  4⇥{PEM.format('END')}"
CASES = [
    line.replace("⏎", "\n").replace("⇥", "\t")
    for line in (*SECRETS.splitlines(), NUMBERED_PEM, *HARMLESS.splitlines())
    if line
]


def wrapped(text):
    """A text alone, among other lines, in JSON, and in JSON inside that."""
    in_json = json.dumps({"content": text, "next": "field"}, ensure_ascii=False)
    return [text, f"x\r\n{text}\r\ny", in_json, json.dumps({"arguments": in_json}, ensure_ascii=False)]


def filled(marked):
    return ("1" if marked[1].isdigit() else "*") * len(marked[1].encode())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:40])
def test_a_secret_is_masked_and_nothing_else(case):
    for text in wrapped(case):
        masked = mask_text(re.sub("[«»]", "", text))
        assert masked == re.sub("«(.*?)»", filled, text)
        assert mask_text(masked) == masked


def test_escapes_that_other_languages_write_hide_nothing():
    text = r'{"content":"\u0027DB_PASSWORD\u003dswordfish\u0027 redis:\/\/me:a\u00e9b\u0040db"}'
    assert json.loads(mask_text(text))["content"] == "'DB_PASSWORD=*********' redis://me:********@db"


def test_a_terminals_colours_hide_nothing():
    assert "hunter2" not in mask_text(json.dumps("\x1b[01;31mPASSWORD\x1b[m\x1b[K=hunter2"))


def test_a_message_that_is_only_an_address_keeps_its_user():
    assert not redact(recording(body=question("ssh://git@git.invalid/a.git"))).marks


PARTS = [
    "password",
    "API_KEY",
    "token",
    "value",
    "hunter2",
    "123456",
    "Bearer ",
    "://",
    "@",
    "curl -u a",
    "é",
]


@given(
    st.lists(st.lists(st.sampled_from([*PARTS, *"=:'\"\\ ,\n<>{}`"])).map("".join), min_size=2, max_size=4)
)
def test_masking_keeps_json_valid_and_its_structure(texts):
    value = json.loads(mask_text(json.dumps({"a": texts, texts[0]: texts[1], "b": 1})))
    assert (len(value["a"]), value["b"]) == (len(texts), 1)


def test_the_projects_own_files_pass_unchanged_as_a_tools_result():
    root = Path(__file__).parents[2]
    listed = subprocess.run(
        ["git", "ls-files", ":!tests", ":!js/test", ":!*.png"], cwd=root, capture_output=True, text=True
    )
    if not listed.stdout:
        pytest.skip("this is no git checkout")
    texts = {name: (root / name).read_text(encoding="utf-8") for name in listed.stdout.splitlines()}
    assert [name for name, text in texts.items() if redact(recording(body=question(text))).marks] == []
