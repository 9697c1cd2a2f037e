//! Bazel's query language, as far as cukiln has it.

use std::iter::Peekable;
use std::vec::IntoIter;

use regex::Regex;

use crate::Problem;
use crate::configuration::regex;

const FUNCTIONS: &str = "allpaths attr deps filter kind labels rdeps set somepath tests";
const MAX_TERMS: usize = 1000;

#[derive(Debug)]
pub enum Query {
    Patterns(Vec<String>),
    Union(Box<[Query; 2]>),
    Except(Box<[Query; 2]>),
    Intersect(Box<[Query; 2]>),
    Deps(Box<Query>, usize),
    /// Within the dependencies of the first, what depends on the second.
    Rdeps(Box<[Query; 2]>, usize),
    SomePath(Box<[Query; 2]>),
    AllPaths(Box<[Query; 2]>),
    Kind(Regex, Box<Query>),
    Filter(Regex, Box<Query>),
    Attr(String, Regex, Box<Query>),
    Labels(String, Box<Query>),
    Tests(Box<Query>),
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Sign(char),
}

fn tokens(mut text: &str) -> Result<Vec<Token>, Problem> {
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        let rest = text.trim_start();
        let (token, after) = match first {
            '(' | ')' | ',' | '+' | '-' | '^' => (Token::Sign(first), &rest[1..]),
            '"' | '\'' => {
                let (word, after) = rest[1..].split_once(first).ok_or_else(|| Problem::new("a quote is not closed"))?;
                (Token::Quoted(word.to_owned()), after)
            }
            _ => {
                let end = rest.find(|it: char| it.is_whitespace() || "(),^\"'".contains(it)).unwrap_or(rest.len());
                (Token::Word(rest[..end].to_owned()), &rest[end..])
            }
        };
        tokens.push(token);
        text = after;
    }
    Ok(tokens)
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let in_query = |problem: Problem| Problem { message: format!("in the query: {problem}"), ..problem };
        let mut parser = Parser { tokens: tokens(text).map_err(in_query)?.into_iter().peekable(), terms: 0 };
        let query = parser.expression().map_err(in_query)?;
        parser.tokens.next().map_or(Ok(query), |extra| Err(in_query(expected("the end", Some(extra)))))
    }
}

fn expected(what: &str, found: Option<Token>) -> Problem {
    Problem::new(match found {
        Some(Token::Word(word) | Token::Quoted(word)) => format!("expected {what}, found `{word}`"),
        Some(Token::Sign(sign)) => format!("expected {what}, found `{sign}`"),
        None => format!("expected {what}, found the end"),
    })
}

struct Parser {
    tokens: Peekable<IntoIter<Token>>,
    terms: usize,
}

impl Parser {
    fn expression(&mut self) -> Result<Query, Problem> {
        let mut left = self.term()?;
        loop {
            let word = |token: &Token, name: &str| matches!(token, Token::Word(word) if word == name);
            let operator = match self.tokens.peek() {
                Some(token) if *token == Token::Sign('+') || word(token, "union") => Query::Union,
                Some(token) if *token == Token::Sign('-') || word(token, "except") => Query::Except,
                Some(token) if *token == Token::Sign('^') || word(token, "intersect") => Query::Intersect,
                _ => return Ok(left),
            };
            self.tokens.next();
            left = operator(Box::new([left, self.term()?]));
        }
    }

    fn term(&mut self) -> Result<Query, Problem> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(
                Problem::new(format!("there are more terms than the limit of {MAX_TERMS}")).hint("`set(a b c)` is one")
            );
        }
        let query = match self.tokens.next() {
            Some(Token::Sign('(')) => self.expression()?,
            Some(Token::Word(function)) if self.takes('(') => self.call(&function)?,
            Some(Token::Word(pattern) | Token::Quoted(pattern)) => return Ok(Query::Patterns(vec![pattern])),
            other => return Err(expected("a pattern or a function", other)),
        };
        self.sign(')').map(|()| query)
    }

    fn call(&mut self, function: &str) -> Result<Query, Problem> {
        Ok(match function {
            "deps" => Query::Deps(self.expression()?.into(), self.depth()?),
            "rdeps" => Query::Rdeps(self.pair()?, self.depth()?),
            "somepath" => Query::SomePath(self.pair()?),
            "allpaths" => Query::AllPaths(self.pair()?),
            "kind" => Query::Kind(regex(&self.leading_word()?)?, self.expression()?.into()),
            "filter" => Query::Filter(regex(&self.leading_word()?)?, self.expression()?.into()),
            "attr" => Query::Attr(self.leading_word()?, regex(&self.leading_word()?)?, self.expression()?.into()),
            "labels" => Query::Labels(self.leading_word()?, self.expression()?.into()),
            "tests" => Query::Tests(self.expression()?.into()),
            "set" => {
                let mut patterns = Vec::new();
                while self.tokens.peek() != Some(&Token::Sign(')')) {
                    patterns.push(self.word()?);
                }
                Query::Patterns(patterns)
            }
            _ => {
                return Err(Problem::new(format!("there is no function `{function}`"))
                    .hint(format!("there are {}", FUNCTIONS.replace(' ', ", "))));
            }
        })
    }

    fn takes(&mut self, sign: char) -> bool {
        self.tokens.next_if_eq(&Token::Sign(sign)).is_some()
    }

    fn sign(&mut self, sign: char) -> Result<(), Problem> {
        if self.takes(sign) { Ok(()) } else { Err(expected(&format!("`{sign}`"), self.tokens.next())) }
    }

    fn word(&mut self) -> Result<String, Problem> {
        match self.tokens.next() {
            Some(Token::Word(word) | Token::Quoted(word)) => Ok(word),
            other => Err(expected("a word", other)),
        }
    }

    fn leading_word(&mut self) -> Result<String, Problem> {
        self.word().and_then(|word| self.sign(',').map(|()| word))
    }

    fn pair(&mut self) -> Result<Box<[Query; 2]>, Problem> {
        let first = self.expression()?;
        self.sign(',')?;
        Ok(Box::new([first, self.expression()?]))
    }

    fn depth(&mut self) -> Result<usize, Problem> {
        if !self.takes(',') {
            return Ok(usize::MAX);
        }
        self.word().and_then(|word| word.parse().map_err(|_| expected("a depth", Some(Token::Word(word)))))
    }
}
