"""The processes of a live station: capture, detect, and the supervisor that runs both."""
