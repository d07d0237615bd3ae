// Written by `ac-agent install`, which replaces it.
//
// Runs the agent with no console window, and again whenever it exits, which Task Scheduler's own
// restart setting does not do.
var releases = "{{releases}}";
var words = ["{{arguments}}"];

var shell = WScript.CreateObject("WScript.Shell");
var files = WScript.CreateObject("Scripting.FileSystemObject");
var variables = shell.Environment("Process");

/**
 * `Run` expands each %NAME% once, so a word that goes through a variable stays as it is.
 * @param {string} word
 * @param {number} index
 */
function quoted(word, index) {
    // @ts-expect-error JScript sets a COM property so.
    variables.Item("AC_AGENT_WORD_" + index) = word.replace(/(\\+)$/, "$1$1");
    return '"%AC_AGENT_WORD_' + index + '%"';
}

function serve() {
    var pointer = files.OpenTextFile(releases + "\\current", 1);
    var line = quoted(releases + "\\" + pointer.ReadLine() + "\\ac-agent.exe", 0);
    pointer.Close();
    for (var index = 0; index < words.length; index++) {
        line += " " + quoted(words[index], index + 1);
    }
    shell.Run(line, 0, true);
}

while (files.FolderExists(releases)) {
    try {
        serve();
    } catch (error) {
        // The next round tries again.
        void error;
    }
    WScript.Sleep(1000);
}
