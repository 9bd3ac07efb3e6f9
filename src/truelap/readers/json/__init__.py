"""A streaming, parallel reader of JSON traces that repairs damage."""
