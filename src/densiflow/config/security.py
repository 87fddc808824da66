"""TLS and SASL, stated once for every Kafka client."""

from pydantic import BaseModel


class Security(BaseModel, extra="forbid"):
    def librdkafka(self) -> dict[str, str]:
        """Settings for confluent-kafka's clients."""
        return {}
