"""HTTP/1.1 for the hub: a gunicorn worker class that parses with httptools and calls a plain WSGI app."""
