"""Python runs this as it starts a program that `truelap syncs` has launched."""

if __name__ == "sitecustomize":
    from truelap.syncs.launch import join

    join()
