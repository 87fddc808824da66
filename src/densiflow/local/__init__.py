"""Apache Kafka and a simulated fleet on one machine, for the demo and for tests."""
