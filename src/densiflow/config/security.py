"""TLS and SASL, stated once for every Kafka client."""

import ssl
from typing import Annotated, Literal, Self
from urllib.parse import quote_plus, urlsplit

from pydantic import BaseModel, BeforeValidator, FilePath, SecretStr, model_validator

Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"],
    BeforeValidator(lambda name: str(name).upper()),
]

_PASSWORD_LOGIN = ("username", "password")
_NEEDED = {"OAUTHBEARER": ("token_url", "client_id", "client_secret"), "AWS_MSK_IAM": ("aws_region",)}
_OPTIONAL = {"OAUTHBEARER": ("scope", "extensions", "token_ca_file")}
_LOGIN = set(_PASSWORD_LOGIN).union(*_NEEDED.values(), *_OPTIONAL.values())


class Security(BaseModel, extra="forbid", frozen=True, hide_input_in_errors=True):
    """Any credential or certificate turns TLS on; only `tls = false` sends credentials without it.

    The broker's certificate and host name are always verified, against `ca_file` or else the system's
    authorities. `librdkafka` gives the secrets in the clear: never log its result.
    """

    tls: bool | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: SecretStr | None = None
    mechanism: Mechanism = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    token_url: str | None = None
    token_ca_file: FilePath | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None
    extensions: dict[str, str] = {}
    aws_region: str | None = None

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        given, needed = self.model_fields_set & _LOGIN, _NEEDED.get(self.mechanism, _PASSWORD_LOGIN)
        if strays := given - {*needed, *_OPTIONAL.get(self.mechanism, ())}:
            raise ValueError(f"{min(strays)} has no use with the mechanism {self.mechanism}")
        if (given or "mechanism" in self.model_fields_set) and not all(getattr(self, n) for n in needed):
            both = "both " if needed == _PASSWORD_LOGIN else ""
            raise ValueError(f"SASL needs {both}{' and '.join(needed)}")
        if self.token_url:
            url = urlsplit(self.token_url)
            if url.scheme not in ("https", "http") or not url.hostname or "@" in url.netloc:
                raise ValueError("token_url must be an https:// address with no user or password in it")
            if url.scheme == "http" and self.tls is not False:
                raise ValueError("token_url would send client_secret unencrypted: use https://")
        return self

    @model_validator(mode="after")
    def _check_certificates(self) -> Self:
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("key_file and key_password need cert_file")
        if self.ca_file or self.cert_file:
            if self.tls is False:
                raise ValueError("ca_file and cert_file have no use with tls = false")
            self._load_certificates()
        return self

    @property
    def uses_tokens(self) -> bool:
        """Both such mechanisms are OAUTHBEARER to the broker."""
        return self.mechanism in _NEEDED

    @property
    def logs_in(self) -> bool:
        return bool(self.username) or self.uses_tokens

    @property
    def encrypted(self) -> bool:
        return bool(self.logs_in or self.ca_file or self.cert_file) if self.tls is None else self.tls

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`."""
        return ("SASL_" if self.logs_in else "") + ("SSL" if self.encrypted else "PLAINTEXT")

    def _load_certificates(self) -> None:
        """Raises ValueError if a certificate or key cannot be loaded."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ValueError(f"cannot read PEM certificates from {self.ca_file}: {error.strerror}") from None
        if self.cert_file:
            try:
                # With no password at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, _reveal(self.key_password))
            except OSError as error:
                raise ValueError(
                    f"cannot load {self.cert_file} with its key: both must be PEM and belong together, "
                    f"and an encrypted key needs its key_password ({error.strerror})"
                ) from None

    def librdkafka(self) -> dict[str, str]:
        """Settings for confluent-kafka's clients."""
        config: dict[str, object] = {"security.protocol": self.protocol}
        if self.encrypted:
            config |= {
                "enable.ssl.certificate.verification": "true",
                "ssl.endpoint.identification.algorithm": "https",
                "ssl.ca.location": self.ca_file or _system_authorities(),
                "ssl.certificate.location": self.cert_file,
                "ssl.key.location": self.key_file or self.cert_file,
                "ssl.key.password": _reveal(self.key_password),
            }
        if self.logs_in:
            config |= {
                "sasl.mechanism": "OAUTHBEARER" if self.uses_tokens else self.mechanism,
                "sasl.username": self.username,
                "sasl.password": _reveal(self.password),
            }
        if self.token_url:
            config |= {
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": self.token_url,
                # RFC 6749, section 2.3.1, has these two encoded, and librdkafka sends them as they are.
                "sasl.oauthbearer.client.id": quote_plus(self.client_id or ""),
                "sasl.oauthbearer.client.secret": quote_plus(_reveal(self.client_secret)),
                "sasl.oauthbearer.scope": self.scope,
                "sasl.oauthbearer.extensions": ",".join(map("=".join, self.extensions.items())),
                "https.ca.location": self.token_ca_file or _system_authorities(),
            }
        return {key: str(value) for key, value in config.items() if value}


def _system_authorities() -> str | None:
    """Left alone, librdkafka's own OpenSSL may look for them elsewhere than Python's."""
    system = ssl.get_default_verify_paths()
    return system.cafile or system.capath


def _reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""
