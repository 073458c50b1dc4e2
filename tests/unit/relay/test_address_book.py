from ipaddress import ip_address

from netjail.relay import address_book

OLD, NEW = ip_address("93.184.215.10"), ip_address("93.184.215.11")


def test_a_name_keeps_the_addresses_that_it_once_gave():
    book = address_book.AddressBook()
    book.remember("a.example", [OLD])
    book.remember("a.example", [NEW])
    book.remember("b.example", [NEW])
    assert book.gave("a.example", OLD)
    assert not book.gave("b.example", OLD)
    assert list(book.names(NEW)) == ["b.example", "a.example"]


def test_the_longest_unused_entry_makes_room(monkeypatch):
    monkeypatch.setattr(address_book, "MAX_ENTRIES", 2)
    book = address_book.AddressBook()
    for name in ("a.example", "b.example", "a.example", "c.example"):
        book.remember(name, [OLD])
    assert list(book.names(OLD)) == ["c.example", "a.example"]
