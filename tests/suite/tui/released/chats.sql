-- The chats.db that mica 0.1.0 wrote, as text.
PRAGMA application_id = 1835623265;
PRAGMA user_version = 1;
CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        date TEXT NOT NULL,
        updated INTEGER NOT NULL,  -- milliseconds since 1970
        head INTEGER NOT NULL      -- the last turn of the branch in view
    ) STRICT;
CREATE INDEX chats_by_time ON chats (updated);
CREATE TABLE turns (
        id INTEGER PRIMARY KEY,
        chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        json TEXT NOT NULL
    ) STRICT;
CREATE INDEX turns_by_chat ON turns (chat);
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2', prefix = '1 2');
CREATE TRIGGER forget_words AFTER DELETE ON turns BEGIN
        DELETE FROM words WHERE rowid = old.id;
    END;
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
INSERT INTO chats VALUES ('b74cf713bb', 'Errands', '2027-01-02', 1798887660352, 1842060963581593106);
INSERT INTO chats VALUES ('9140214977', 'Script', '2027-01-02', 1798887665028, 1842060968782154800);
INSERT INTO turns VALUES (1842060958420880673, 'b74cf713bb', '{"id":1842060958420880673,"parent":null,"messages":[{"role":"user","content":"What is in @notes.txt ?","documents":[{"name":"notes.txt","text":"buy milk\n"}]},{"role":"assistant","content":"Buy **milk** (牛奶).","reasoning":"Look at the café list."}],"notes":[],"thought_seconds":0.20064302,"ending":"complete","context_used":39}');
INSERT INTO turns VALUES (1842060959451852450, 'b74cf713bb', '{"id":1842060959451852450,"parent":1842060958420880673,"messages":[{"role":"user","content":"What is 17 times 23?"},{"role":"assistant","content":"","tool_calls":[{"id":"c1","name":"calculate","arguments":{"expression":"17*23"}}]},{"role":"tool","content":"391","tool_call_id":"c1"},{"role":"assistant","content":"It is 391."}],"notes":[],"thought_seconds":0.0,"ending":"complete","context_used":39}');
INSERT INTO turns VALUES (1842060960484514317, 'b74cf713bb', '{"id":1842060960484514317,"parent":1842060958420880673,"messages":[{"role":"user","content":"What is 17 times 23?"},{"role":"assistant","content":"","tool_calls":[{"id":"c1","name":"calculate","arguments":{"expression":"17*23"}}]},{"role":"tool","content":"391","tool_call_id":"c1"},{"role":"assistant","content":"It is 391."}],"notes":[],"thought_seconds":0.0,"ending":"complete","context_used":39}');
INSERT INTO turns VALUES (1842060961516443804, 'b74cf713bb', '{"id":1842060961516443804,"parent":1842060960484514317,"messages":[{"role":"user","content":"Please fail"}],"notes":[],"thought_seconds":0.0,"ending":{"failed":"127.0.0.1:45591 answered 400 Bad Request: no such thing"},"context_used":0}');
INSERT INTO turns VALUES (1842060962548992214, 'b74cf713bb', '{"id":1842060962548992214,"parent":1842060961516443804,"messages":[{"role":"user","content":"Something long"},{"role":"assistant","content":"On and on"}],"notes":[],"thought_seconds":0.0,"ending":"length","context_used":39}');
INSERT INTO turns VALUES (1842060963581593106, 'b74cf713bb', '{"id":1842060963581593106,"parent":1842060962548992214,"messages":[{"role":"user","content":"Tell a story"},{"role":"assistant","content":"Once upon"}],"notes":[],"thought_seconds":0.0,"ending":"stopped","context_used":0}');
INSERT INTO turns VALUES (1842060968782154800, '9140214977', '{"id":1842060968782154800,"parent":null,"messages":[{"role":"user","content":"And from a script?"},{"role":"assistant","content":"Buy **milk** (牛奶).","reasoning":"Look at the café list."}],"notes":[],"thought_seconds":0.0,"ending":"complete","context_used":39}');
INSERT INTO words (rowid, text) VALUES (1842060958420880673, 'What is in @notes.txt ?
Buy **milk** ( 牛  奶 ).');
INSERT INTO words (rowid, text) VALUES (1842060959451852450, 'What is 17 times 23?
It is 391.');
INSERT INTO words (rowid, text) VALUES (1842060960484514317, 'What is 17 times 23?
It is 391.');
INSERT INTO words (rowid, text) VALUES (1842060961516443804, 'Please fail
');
INSERT INTO words (rowid, text) VALUES (1842060962548992214, 'Something long
On and on');
INSERT INTO words (rowid, text) VALUES (1842060963581593106, 'Tell a story
Once upon');
INSERT INTO words (rowid, text) VALUES (1842060968782154800, 'And from a script?
Buy **milk** ( 牛  奶 ).');
