"""Each kind of corpus, turned into data/{train,dev,test,lang}."""
