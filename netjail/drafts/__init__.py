"""Drafts: a jail works on a copy of a project, and the user applies what it has changed.

- A draft's *parts* are the folders that it stands for: a work tree, and any git folder outside it.
- The *base* is what the project held when the draft was made. Changes and conflicts go by it.
- A large ignored folder is not copied but *shared*, as the lower layer of an overlay.
- What does not cross to the project is *left out*, and stays in the draft.

Read `store`, `making`, `changes`, `commits` and `applying`, in that order. A draft is hostile
input: no link in it is followed, and no git is ever run in it.
"""
