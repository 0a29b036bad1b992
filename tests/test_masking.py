import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.masking import MASK, Masker, StreamMasker, secret_values

BEGIN = "-----BEGIN PRIVATE KEY-----"
BODY = base64.encodebytes(random.Random(1).randbytes(57 * 8 + 9)).decode()
KEY = f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}-----END RSA PRIVATE KEY-----\n"
TOKENS = [
    "sk-ant-api03-" + "aB3_" * 20,
    "sk-proj-" + "aB3-" * 20,
    "ghp_" + "aB3" * 12,
    "AKIA" + "A3" * 8,
    "xoxb-" + "123456-aB3aB3aB3aB3",
    "AIza" + "aB3aB" * 7,
]


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("around", ["{}", 'key="{}";', "line\\n{}", "\x1b[31m{}"])
def test_provider_tokens_are_masked(token, around):
    assert Masker().mask(around.format(token)) == around.format(MASK)


@pytest.mark.parametrize(
    "dress",
    [
        lambda key: key,
        lambda key: key.replace("\n", "\r\n"),
        lambda key: json.dumps({"key": key}),
        lambda key: json.dumps(json.dumps(key)),
        lambda key: "".join(f"+    {line}\n" for line in key.splitlines()),
        lambda key: "".join(f'  "{line}\\n" +\n' for line in key.splitlines()),
        lambda key: key[: key.index(BODY[-13:])],
    ],
)
def test_a_private_key_is_masked_and_keeps_its_lines(dress):
    masked = Masker().mask(dress(KEY))
    assert not any(line[2:12] in masked for line in BODY.split())
    assert masked.count("\n") == dress(KEY).count("\n")


@pytest.mark.parametrize(
    "code",
    [
        "password = get_password(user)",
        'api_key = os.environ["OPENAI_API_KEY"]',
        '<div class="sk-admin-panel-header-with-a-long-name">',
        "task-0123456789abcdef0123456789abcdef",
        f'HEAD = "{BEGIN}"\ndef parse(text):\n    pass\nTAIL = "-----END PRIVATE KEY-----"',
        f'if (pem.startsWith("{BEGIN}")) return parseUnencryptedPrivateKeyFromPemString(pem);',
        KEY.replace("RSA PRIVATE KEY", "CERTIFICATE"),
    ],
)
def test_ordinary_code_is_never_altered(code):
    assert Masker().mask(code) == code


def test_secrets_are_known_by_their_names():
    variables = {
        "API_KEY": "a",
        "DB_PASSWORD": "b",
        "URL": "pg://me:c@host",
        "AUTHOR": "x",
        "KEY_FILE": "x",
        "PATH": "x",
    }
    assert secret_values(variables.items()) == ["a", "b", "c"]


@given(
    st.lists(st.sampled_from([KEY, "known-secret", *TOKENS, "é🚀", "x " * 9000]), max_size=8),
    st.sampled_from([" ", "\n"]),
    st.integers(50, 30_000),
)
def test_a_stream_is_masked_the_same_wherever_it_is_cut(pieces, glue, size):
    masker, text = Masker(["known-secret"]), glue.join(pieces)
    stream, data = StreamMasker(masker), text.encode() + b" \xff"
    out = b"".join(stream.feed(data[at : at + size]) for at in range(0, len(data), size))
    assert out + stream.feed(b"", final=True) == masker.mask(text).encode() + b" \xff"
