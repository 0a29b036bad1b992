import pytest

from gateway.workspace.files.secrets import dotenv_secrets


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("secret", ["ordinary-value", "x!+AGEAYgBj-z9", "x!~{abcd~}z9"])
def test_a_dotenv_secret_is_read_exactly(tmp_path, secret, encoding):
    (tmp_path / ".env").write_bytes(f"API_KEY={secret}\n".encode(encoding))
    assert dotenv_secrets(tmp_path) == [secret]
