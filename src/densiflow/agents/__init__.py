"""The Faust app and its three agents."""
