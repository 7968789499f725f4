"""The demo's drawn landscapes, whose true translations are known."""
