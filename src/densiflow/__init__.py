"""Live probability densities, peer similarity and change alerts for sensor streams."""
