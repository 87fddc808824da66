"""The worker's thin layer on confluent-kafka: its group, readers, producers and questions to the cluster."""
