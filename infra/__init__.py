"""What starts clusters: on AWS, and on one machine. None of it is in the installed package."""
